# Scrapes the pods of deploy/kubernetes. Elsewhere, replace the discovery and the relabeling with static_configs.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: nextpage
    scrape_interval: 30s
    authorization:
      # Mount the Secret `nextpage`, or a copy of this one key, in Prometheus's pod.
      credentials_file: /etc/nextpage/NEXTPAGE_TOKEN
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: nextpage;operator
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
