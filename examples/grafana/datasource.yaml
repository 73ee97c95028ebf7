# Copy this file to Grafana's provisioning/datasources, and set WEIR_TOKEN in Grafana's environment to the read token.
apiVersion: 1

datasources:
  - name: Weir
    uid: weir-sql
    type: postgres
    url: 127.0.0.1:5433 # central's sql.listen
    user: grafana
    secureJsonData:
      password: $__env{WEIR_TOKEN}
    jsonData:
      database: weir
      postgresVersion: 1500
      timescaledb: false
      # If the port has a certificate, write verify-full, and name the certificate or its CA.
      sslmode: disable
      # tlsConfigurationMethod: file-path
      # sslRootCertFile: /etc/grafana/weir-ca.pem
