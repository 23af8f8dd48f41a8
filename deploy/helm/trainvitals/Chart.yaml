apiVersion: v2
name: trainvitals
description: Shows how a training task on a GPU cluster is doing, and what is wrong with it.
type: application
version: 2.0.0
appVersion: 2.0.0
kubeVersion: ">=1.27.0-0"
