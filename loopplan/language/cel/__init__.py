"""CEL, the expression language: a parser, a type checker and a metered evaluator.

The CEL project's own library supplies the signatures of the standard functions, and computes most of them. It cannot
run whole expressions for us, because it knows nothing of declared fields, copies every value that it is given, and
counts neither `in` nor the growth of text against its budget. The tests compare our results with the library's.
"""
