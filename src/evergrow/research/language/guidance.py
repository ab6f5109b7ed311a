from evergrow.research.methods.lgcl import LGCL  # TEMPORARY

__all__ = ["LGCL"]
