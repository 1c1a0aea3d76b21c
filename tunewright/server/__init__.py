"""The REST service. All its state is in the database, so any number of servers may share one."""
