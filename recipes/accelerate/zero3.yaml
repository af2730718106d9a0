# Weights, gradients and optimizer state are partitioned among the GPUs during training.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: auto  # One for each visible GPU.
deepspeed_config:
  zero_stage: 3
