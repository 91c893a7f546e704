# shellcheck shell=bash
# Completion for bash. The command knows its own options, hosts and invites; where it offers nothing, bash offers files.
_fargpu() { mapfile -t COMPREPLY < <("${1/#\~/$HOME}" complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null); }
complete -o default -F _fargpu fargpu
