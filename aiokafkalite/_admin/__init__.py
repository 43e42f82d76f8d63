"""The admin client.

`admin` is the public class, and `core` keeps track of its calls. Each runs as a `call.Call`, in
the module for its subject: `brokers`, `topics`, `configs`, `replicas`, `logs`, `log_dirs`,
`groups`, `transactions` or `acls`.
"""
