# Primal-dual unlearning: flatten the forget logits, subject to a bound on the retain loss.
#   accelerate launch run.py recipe=pdu.yaml
method: pdu
# options.epsilon is that bound. Set it slightly above the base model's retain loss.
train:
  learning_rate: 1.0e-4
