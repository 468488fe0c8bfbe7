from .ssm_necks import IASSMNeck, OASSMNeck

__all__ = ['IASSMNeck', 'OASSMNeck']
