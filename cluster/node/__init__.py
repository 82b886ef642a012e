"""One node: its lease, mirror, duties and service. No gRPC, threads or subprocesses."""
