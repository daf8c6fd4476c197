# @package _global_
# No logger.
logger: null
