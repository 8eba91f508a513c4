"""Each kind of sharding, under mpirun, against the unsharded result."""
