"""Making a portable corpus: `writing` each shard, and then `finishing` the manifest."""
