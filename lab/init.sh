#!/bin/sh
# PID 1 of a lab: furnishes the new namespaces, then reaps orphans. When it dies, the kernel
# ends every process in the lab and drops its mounts and links.
# Usage: init.sh HOSTNAME ADDRESS/PREFIX v1|v2
set -eu
name=$1 address=$2 cgroups=$3

if [ $$ != 1 ]; then
    echo "init.sh replaces /dev and /sys, so it runs only as PID 1 of new namespaces" >&2
    exit 1
fi

private_folders() {
    for folder in /run /var/lib /var/log; do
        mount -n -t tmpfs -o mode=755 lab $folder
    done
    mkdir -p /run/cdi /var/lib/kubelet
}

private_dev() {
    mount -t tmpfs -o mode=755 lab /dev
    mknod -m 666 /dev/null c 1 3
    mknod -m 666 /dev/zero c 1 5
    mknod -m 666 /dev/full c 1 7
    mknod -m 666 /dev/random c 1 8
    mknod -m 666 /dev/urandom c 1 9
    mknod -m 644 /dev/kmsg c 1 11
    mknod -m 666 /dev/tty c 5 0
    mkdir /dev/pts /dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
    mount -t tmpfs shm /dev/shm
    ln -s pts/ptmx /dev/ptmx
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
}

# A fresh sysfs shows the lab's links, and fresh cgroup mounts start at the lab's cgroup.
private_sys() {
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    top=/sys/fs/cgroup
    if [ "$cgroups" = v2 ]; then
        mount -t cgroup2 cgroup2 $top
        for controller in $(cat $top/cgroup.controllers); do
            echo "+$controller" >$top/cgroup.subtree_control
        done
        return
    fi
    mount -t tmpfs -o mode=755 cgroups $top
    while IFS=: read -r _ controllers _; do
        folder=$top/${controllers#name=}
        case $controllers in
        '') mount -o X-mount.mkdir -t cgroup2 cgroup2 $top/unified ;;
        name=*) mount -o "X-mount.mkdir,none,$controllers" -t cgroup cgroup "$folder" ;;
        *) mount -o "X-mount.mkdir,$controllers" -t cgroup cgroup "$folder" ;;
        esac
        case $controllers in
        *,*) for one in $(echo "$controllers" | tr , ' '); do ln -s "$folder" "$top/$one"; done ;;
        esac
    done </proc/self/cgroup
}

# Kubelet sets these, and no namespace confines them. It gets copies to write to.
private_sysctls() {
    mkdir /run/sysctl
    for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        cat /proc/sys/$key >"/run/sysctl/${key##*/}"
        mount --bind "/run/sysctl/${key##*/}" /proc/sys/$key
    done
}

private_network() {
    echo "$name" >/proc/sys/kernel/hostname
    ip link set lo up
    ip link add node0 up type bridge
    ip address add "$address" dev node0
}

private_folders
private_dev
private_sys
private_sysctls
private_network
# Kubelet wants shared mounts. unshare has cut the ties to the machine's, so none leaks out.
mount --make-rshared /
echo ready

set +e
while :; do
    sleep 86400 &
    wait
done
