"""Rolling back by pull request, where Argo CD or Flux would revert anything else."""
