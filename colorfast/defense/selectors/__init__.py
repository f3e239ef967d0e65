"""Which classes may an image get, and by which embedding is its reference found?"""
