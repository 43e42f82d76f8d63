"""The admin client.

`admin` is the public class, and `core` keeps track of its calls. Each runs as a `call.Call`, in
the module for its subject: `topics`, `configs`, `groups`, `logs` or `acls`.
"""
