"""All that exists only for speed: threads, kernels and the shape of batches."""
