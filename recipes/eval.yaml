# Scores an external adapter or model, or a model behind an OpenAI-compatible server. model= is its base model.
#   accelerate launch run.py recipe=eval.yaml options.adapter=DIRECTORY_OR_HUB_NAME data=my-photos forget=banana
#   accelerate launch run.py recipe=eval.yaml options.model=DIRECTORY_OR_HUB_NAME data=my-photos forget=banana
#   unlearn run recipe=eval.yaml options.url=http://localhost:8000/v1 options.model=NAME data=my-photos forget=banana
method: eval
