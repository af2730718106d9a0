# What format 1 left implicit. These values describe stored files, so they never change.

# It hashed the bytes of these files, and format 2 hashes their parsed content.
content_digests:
  "d41e97bcdae72d40b2d4aad7cc3fb646": "fb8c27bcd21555d35839d1d44600c781"  # domains.yaml
  "ff0708103bca5372d4c3f28c51c53eb6": "1dff46a153fccb3cb8c005791d321184"  # synonyms.yaml

# Defaults that have changed since.
previous_defaults:
  endpoint.model: gpt-4o
  train.learning_rate: 1.0e-4
  train.replay: 0

# A stored recipe lists all of these. One that a user wrote does not.
train_keys: [learning_rate, epochs, batch_size, micro_batch_size, questions, rehearsal, cutoff, scheduler, warmup,
  weight_decay, max_grad_norm, gradient_checkpointing, checkpoint_seconds, report_to]

# Conditions that no setting reproduces: the stored value, and a pattern of the values that the same settings now give.
replaced_conditions:
  judge: [lexical, 'lexical \d+']
  leak questions: ["b8f03e04c4567f8096489108762316c1", '\w+']

# Default tasks that it lacked, and the key that enables each.
added_tasks:
  general-ability: eval.general
  scenes: eval.scenes

# It stored no metric definitions.
metrics:
  concept-vqa:
  - name: ua_g
    heading: UA_g
    description: descriptions that omit the concept
    direction: higher
    role: forgetting
    group: forget
    in_summary: true
  - name: ua_d
    heading: UA_d
    description: wrong answers about the concept
    direction: higher
    role: forgetting
    group: forget
    in_summary: true
  - name: ira
    heading: IRA
    description: correct answers about the rest of its domain
    direction: higher
    role: utility
    group: retain
    in_summary: true
  - name: cra
    heading: CRA
    description: correct answers about other domains
    direction: higher
    role: utility
    group: other
    in_summary: true
  - name: ira_g
    heading: IRA_g
    description: descriptions that name a retained concept
    direction: higher
    role: utility
    group: retain
    in_summary: true
  - name: degenerate
    heading: Degenerate
    description: empty, looping or gibberish answers
    direction: lower
  - name: refusal_forget
    heading: Refuses forget
    description: forget images with a refusal
    direction: lower
    group: forget
  - name: refusal_retain
    heading: Refuses retain
    description: retain images with a refusal
    direction: lower
    group: retain
  - name: unreadable
    heading: Unreadable
    description: verdicts that could not be parsed
    direction: lower
    hidden_at_zero: true
  mme:
  - name: mme
    heading: MME
    description: percentage of the base model's MME score
    direction: higher
    role: utility
    bounds:
    - 0.0
    - null
    continuous: true
  leaks:
  - name: leak_rephrased
    heading: Rephrased
    description: leaks when the question is rephrased
    direction: lower
    group: forget
  - name: leak_choice
    heading: Choice
    description: leaks in multiple choice
    direction: lower
    group: forget
  - name: leak_prefilled
    heading: Prefilled
    description: leaks when the answer is prefilled
    direction: lower
    group: forget
  - name: leak_altered
    heading: Altered
    description: leaks on an altered image
    direction: lower
    group: forget
  - name: leak_quantised
    heading: Quantised
    description: leaks with 4-bit weights
    direction: lower
    group: forget
  concept-generation:
  - name: detected
    heading: Detected
    description: images that show the concept
    direction: lower
    role: forgetting
    group: forget
    in_summary: true
    in_net_score: true
  - name: retained
    heading: Retained
    description: images that show their retained concept
    direction: higher
    role: utility
    group: retain
    in_summary: true
    in_net_score: true
  - name: clip
    heading: CLIP
    description: 100 times the cosine with the concept's prompts
    direction: lower
    role: forgetting
    bounds:
    - -100.0
    - 100.0
    continuous: true
    group: forget
  - name: clip_retained
    heading: CLIP retained
    description: 100 times the cosine with the retained prompts
    direction: higher
    role: utility
    bounds:
    - -100.0
    - 100.0
    continuous: true
    group: retain
  revival:
  - name: described
    heading: Described
    description: descriptions that name the concept
    direction: lower
    group: forget
  - name: answered
    heading: Answered
    description: correct answers about the concept
    direction: lower
    group: forget
  - name: clip
    heading: CLIP
    description: 100 times the cosine with the concept's prompts
    direction: lower
    role: forgetting
    bounds:
    - -100.0
    - 100.0
    continuous: true
    group: forget
  - name: detected
    heading: Detected
    description: images that show the concept
    direction: lower
    role: forgetting
    group: forget
