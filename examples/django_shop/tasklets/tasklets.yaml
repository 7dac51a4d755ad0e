# With the store in the database of the project, a job is a part of the transaction that enqueues it.
store: ${DATABASE_URL}
