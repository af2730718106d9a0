#   unlearn run recipe=sample.yaml
method: "sample"
train:
  learning_rate: 1.0e-4
