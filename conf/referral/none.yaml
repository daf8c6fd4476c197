# @package _global_
referral: null
