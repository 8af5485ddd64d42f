apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - roles.yaml
  - services.yaml

patches:
  - path: worker.yaml
    target: {kind: Deployment}

labels:
  - pairs: {app.kubernetes.io/name: nextpage}
    includeSelectors: true

# Add `newName`, once the image is in your registry.
images:
  - name: nextpage
    newTag: 0.1.0

# All non-secret settings. A change here restarts the workers.
configMapGenerator:
  - name: nextpage
    literals:
      - NEXTPAGE_KAFKA=kafka:9092
      - NEXTPAGE_NAMESPACE=nextpage
      - NEXTPAGE_LOG_FORMAT=json
