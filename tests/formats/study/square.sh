#!/bin/sh
echo "$1 squared" > out.txt
echo $(($1 * $1))
