apiVersion: 1
providers:
  - name: a2a-mesh
    folder: a2a-mesh
    type: file
    options:
      # Where the Debian package and the Compose file put them.
      path: /usr/share/a2a-mesh/grafana/dashboards
