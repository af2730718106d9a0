# One process on one device, however many the machine has.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
