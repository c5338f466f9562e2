"""`ColumnMap`, and how one is learned. On its way to the kernel, a table takes three forms:

1. The user's columns as read, each a `Column` of numbers, dates or strings.
2. The encoded columns, a finite matrix that a fit and a model keep. It has one for each of the
   user's columns, then the flags of missing values, then the target encodings. A category is one
   column of codes. Plain numbers, dense or sparse, are their own encoded columns.
3. The features that the kernel sees: ranked, expanded into one-hot columns, and scaled. They are
   computed a block of rows at a time.
"""
