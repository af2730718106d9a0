# A full copy of the model on each GPU. This is the fastest config if the model fits.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: auto  # One for each visible GPU.
