apiVersion: v2
name: firstcause
description: An incident bot that follows the dependency graph from the alerts to the cause.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
