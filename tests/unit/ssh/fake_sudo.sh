#!/bin/sh
# Talks as sudo does and raises nobody. Files in $HOME/sudo set its rules, and record what it is told.
rules=$HOME/sudo
printf '%s\n' "$1" >>"$rules/calls"
refuse() { echo "$1" >&2; exit 1; }

case $1 in
-n) shift; prompt= ;;
-S) prompt=$3; shift 3 ;;
esac
case $1 in --preserve-env=*) shift ;; esac
if [ -e "$rules/requiretty" ] && ! [ -t 0 ]; then refuse "sudo: sorry, you must have a tty to run sudo"; fi
if [ -e "$rules/password" ]; then
    [ -n "$prompt" ] || refuse "sudo: a password is required"
    printf 'We trust you have received the usual lecture.\n\n' >&2
    while :; do
        printf %s "$prompt" >&2
        IFS= read -r typed || refuse "sudo: no password was provided"
        printf '%s\n' "$typed" >>"$rules/typed"
        [ "$typed" = "$(cat "$rules/password")" ] && break
        [ -e "$rules/one_try" ] && refuse "sudo: 1 incorrect password attempt"
        echo "Sorry, try again." >&2
    done
fi
[ -e "$rules/forbidden" ] && refuse "Sorry, user deploy is not allowed to execute '/usr/bin/$*' as root on here."
RAISED=yes exec "$@"
