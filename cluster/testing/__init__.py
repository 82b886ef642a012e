"""Test an app without etcd."""
