"""What both ends of a gRPC call share: messages, errors and credential files."""
