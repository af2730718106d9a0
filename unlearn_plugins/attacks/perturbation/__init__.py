"""The perturbation attack: adversarial images within an L-infinity bound."""
