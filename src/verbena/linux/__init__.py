"""The only code that talks to the kernel: sysfs, procfs, netlink and inotify."""
