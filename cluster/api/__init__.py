"""The node's listeners: thin gRPC and HTTP adapters over its service. `server.serve` opens both."""
