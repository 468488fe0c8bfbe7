from .domain_adversarial import DomainAdversarialLoss

__all__ = ['DomainAdversarialLoss']
