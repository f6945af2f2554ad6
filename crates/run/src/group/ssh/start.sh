# shellcheck shell=sh
# Runs the host's rdmabench with these arguments if it is of this release, or else one that comes on standard input.
#
# It is sent as one line without its comments, so every statement ends in a semicolon. It has no single
# quote, backslash or exclamation mark, which csh or fish would read as they pass it on to sh.
rdmabench --version 2>/dev/null </dev/null | grep -qwF "rdmabench THIS_RELEASE" && echo "rdmabench is ready" && exec rdmabench "$@";
printf "rdmabench is missing: %s %s" "$(uname -m)" "${TMPDIR:-/tmp}";
echo;
read -r size || exit 1;
folder=$(mktemp -d -- "${TMPDIR:-/tmp}/rdmabench.XXXXXXXXXX") || exit 73;
remove() { exec 3<&- 4>&-; rm -rf -- "$folder"; };
trap remove EXIT;
trap exit HUP INT PIPE TERM;
copy=$folder/rdmabench;
{ true >"$copy" && chmod -- 700 "$copy"; } || exit 73;
[ -x "$copy" ] || exit 77;
exec 4>"$copy";
exec 3<"$copy";
# It is removed while still empty, so that no kill can leave it behind. NFS keeps the folder until it is closed.
rm -rf -- "$folder" 2>/dev/null && trap - EXIT;
head -c "$size" >&4 || exit 73;
exec 4>&-;
[ "$(wc -c <&3)" -eq "$size" ] || exit 73;
echo "rdmabench is ready";
/proc/self/fd/3 "$@";
