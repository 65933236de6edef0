#!/bin/sh
if [ "$1" = 2 ]; then
    echo "two is refused" >&2
    exit 3
fi
echo "cells $(($1 * $1))"
echo "grid $1" >grid.txt
