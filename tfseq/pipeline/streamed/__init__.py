"""The streamed route: read, decode, transform, filter and bucket, with no pass beforehand."""
