# Add this to .gitlab-ci.yml, and give the project a pipeline schedule. GROUP holds your copy of trueup's repository.
# Set two protected CI/CD variables: TRUEUP_TOKEN, masked, and KUBECONFIG, of the type File.
include:
  - component: $CI_SERVER_FQDN/GROUP/trueup/trueup@COMMIT
    inputs:
      image: REGISTRY/trueup:0.1.0
