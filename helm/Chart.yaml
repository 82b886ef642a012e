apiVersion: v2
name: jobcluster
description: A durable job queue and workflow runner. Equal nodes share jobs through etcd.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [jobs, queue, workflows, etcd]
