#!/busybox sh
# The kernel's first program. Debian's kernel needs modules to read the disk.
set -e
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 -o noatime /dev/vda /disk
/busybox mount --move /dev /disk/dev
exec /busybox switch_root /disk /usr/lib/lab/init.sh
