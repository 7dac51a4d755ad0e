# The store shares the application's database, so that an order and its job commit together.
store: ${DATABASE_URL}
