apiVersion: v2
name: a2a-mesh
description: The core nodes of a mesh for AI agents that speak A2A
version: 0.1.0
kubeVersion: ">=1.26.0-0"
