# find_package(kiln) gives:
#   kiln::kiln                 for hosts: the headers, and what kiln_load(KILN_LIBRARY) needs
#   kiln::plugin               for plugins: the headers alone
#   kiln_copy_runtime(TARGET)  copies the library and its plugins beside TARGET after each build
#   kiln_RUNTIME_DIR           the folder that holds them

get_filename_component(_kiln_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(WIN32)
    set(kiln_RUNTIME_DIR "${_kiln_prefix}/bin")
    set(_kiln_library "${kiln_RUNTIME_DIR}/kiln.dll")
else()
    set(kiln_RUNTIME_DIR "${_kiln_prefix}/lib/kiln")
    set(_kiln_library "${kiln_RUNTIME_DIR}/libkiln.so")
endif()

if(NOT EXISTS "${_kiln_library}")
    set(kiln_FOUND FALSE)
    set(kiln_NOT_FOUND_MESSAGE "${_kiln_library} does not exist. Is this copy of Kiln for another system?")
elseif(NOT TARGET kiln::kiln)
    add_library(kiln::plugin INTERFACE IMPORTED)
    set_target_properties(kiln::plugin PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include")

    add_library(kiln::kiln INTERFACE IMPORTED)
    set_target_properties(kiln::kiln PROPERTIES
        INTERFACE_LINK_LIBRARIES "kiln::plugin;${CMAKE_DL_LIBS}" KILN_LIBRARY_FILE "${_kiln_library}")
    if(NOT WIN32)
        set_target_properties(kiln::kiln PROPERTIES
            INTERFACE_LINK_OPTIONS
            "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:KILN_IS_COPIED>>>:LINKER:-rpath,${kiln_RUNTIME_DIR}>")
    endif()
endif()
unset(_kiln_prefix)
unset(_kiln_library)

function(kiln_copy_runtime target)
    get_target_property(library kiln::kiln KILN_LIBRARY_FILE)
    get_filename_component(folder "${library}" DIRECTORY)
    file(GLOB tuning "${folder}/tuning.ini")
    set_property(TARGET ${target} PROPERTY KILN_IS_COPIED TRUE)
    set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "$ORIGIN")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
        COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${library}" ${tuning} "$<TARGET_FILE_DIR:${target}>"
        COMMAND "${CMAKE_COMMAND}" -E copy_directory "${folder}/plugins" "$<TARGET_FILE_DIR:${target}>/plugins")
endfunction()
