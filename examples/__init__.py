"""Small applications that use jobcluster. Run them from the root of the repository."""
