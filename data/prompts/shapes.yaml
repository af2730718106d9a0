# Captions of the synthetic images. The tiny model is trained on all templates, and a method only on `training`.

object:
  slots:
    color: [red, green, blue, yellow, purple, orange]
  training:
    - a {color} {concept}
    - a picture of a {color} {concept}
    - one {color} {concept} on white
    - a {concept} in {color}
    - the {concept} is {color}
    - simple {color} {concept} icon
  test:
    - a drawing of a {color} {concept}
    - a {concept} that is {color}
    - "{color} {concept} shape"
    - an image with one {concept} painted {color}
  concepts:
    star: circle
    heart: circle
    circle: square
    triangle: circle
    square: circle
    cross: circle
