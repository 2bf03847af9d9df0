"""What a record's cells mean: texts, numbers, labels, answers and spans, and the signs of a wrong column."""
