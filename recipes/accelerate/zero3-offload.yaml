# ZeRO-3, with weights and optimizer state in host memory during training.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: auto  # One for each visible GPU.
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: cpu
