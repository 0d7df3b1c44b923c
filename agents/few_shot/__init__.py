"""Few-shot supervised learners: by gradient, by metric and by memory."""
