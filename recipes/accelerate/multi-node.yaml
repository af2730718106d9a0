# ZeRO-2 on two nodes of eight GPUs. Run the same command on each node, adding
#   --machine_rank N --main_process_ip FIRST_NODE
# and, for another size, --num_machines and --num_processes (the total).
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard  # Other launchers write the environment, with any tokens, to a file.
