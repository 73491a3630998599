"""The permanent record: signed manifests, their chain, bundles, search and erasure."""
