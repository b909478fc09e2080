"""The streamed route: read, decode, transform, filter and bucket, with no pass beforehand.

Tensors are compared with `tf.equal`, since in graph mode `==` compares the objects.
"""
