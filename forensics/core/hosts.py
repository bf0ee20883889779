"""Tells the addresses of this machine from those that other people can reach."""

import ipaddress


def is_loopback(address: str | None) -> bool:
    """No address means every interface. A name other than localhost may lead anywhere."""
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False
